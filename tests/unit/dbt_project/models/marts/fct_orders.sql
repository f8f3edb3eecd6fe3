{# {{ config(alias='commented_out') }} #}
{{ config(alias='orders', post_hook="analyze " ~ this, meta={'owner': {'team': 'finance'}}) }}
select * from {{ source('app', 'purchases') }}
