name: shop
version: "1.0"
profile: shop
models:
  shop:
    marts:
      +materialized: table
      retired:
        +enabled: false
