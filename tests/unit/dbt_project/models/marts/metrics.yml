semantic_models:
  - name: orders
    model: ref('fct_orders')
    defaults:
      agg_time_dimension: ordered
    entities:
      - {name: order, type: primary, expr: id}
      - {name: customer, type: foreign, expr: buyer_id}
    dimensions:
      - {name: ordered, type: time, expr: created_at, type_params: {time_granularity: day}}
      - {name: is_settled, type: categorical, expr: "status = 'paid' or status = 'refunded'"}
    measures:
      - {name: amount, agg: sum, expr: total}
      - {name: buyers, agg: count_distinct, expr: buyer_id, create_metric: true, description: Distinct customers.}
metrics:
  - name: net_revenue
    label: Net revenue
    description: Settled orders of known customers.
    type: simple
    type_params:
      measure:
        name: amount
        filter: "{{ Entity('customer') }} is not null"
    filter: |
      {{ Dimension('order__is_settled') }} -- see the handbook
  - name: revenue_per_buyer
    label: Revenue per buyer
    type: ratio
    type_params: {numerator: net_revenue, denominator: buyers}
