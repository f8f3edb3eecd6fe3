models:
  - name: fct_orders
    description: One row for each checkout.
    data_tests:
      - unique:
          arguments:
            column_name: id
    columns:
      - name: status
        description: "{{ doc('order_status') }}"
        data_tests:
          - not_null
          - accepted_values:
              arguments:
                values: [paid, "won't pay"]
          - unique:
              config:
                enabled: false
      - name: buyer_id
        data_tests:
          - relationships:
              arguments:
                to: ref('customers')
                field: id
      - name: plan_id
        data_tests:
          - name: orders_have_a_plan
            test_name: relationships
            arguments:
              to: ref('plans', v=1)
              field: id
  - name: customers
    description: People who have ordered.
    columns:
      - name: email
        tests:
          - unique:
              config:
                where: deleted_at is null
  - name: retired
    description: Disabled.
  - name: plans
    description: Price plans.
    latest_version: 2
    versions:
      - v: 1
      - v: 2
        config:
          alias: plans
  - name: days
    time_spine:
      standard_granularity_column: date_day
    columns:
      - name: date_day
        granularity: day
