sources:
  - name: app
    schema: raw
    tables:
      - name: purchases
        identifier: raw_orders
        description: As the checkout writes them.
        columns:
          - name: buyer
            tests:
              - relationships:
                  to: ref('customers')
                  field: id
      - name: customers
        description: The source of the model with the same name.
