{% snapshot customers_snapshot %}
{{ config(alias='customer_history', target_schema='history', unique_key='id', strategy='check', check_cols='all') }}
select * from {{ ref('customers') }}
{% endsnapshot %}
