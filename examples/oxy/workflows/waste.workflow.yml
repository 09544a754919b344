description: Find the shops that throw too much away, and write each a note.

variables:
  limit:
    type: integer
    default: 40
    description: Items that a shop may waste

tasks:
  - name: totals
    type: execute_sql
    sql_query: select shop, sum(sold) as sold, sum(wasted) as wasted from 'sales.csv' group by shop order by shop
    export: {path: output/totals.csv, format: csv}

  - name: shops
    type: loop_sequential
    values: "{{ totals.shop }}"
    concurrency: 2
    tasks:
      - name: products
        type: execute_sql
        sql_file: data/products.sql
        variables:
          shop: "{{ shops.value }}"

      - name: verdict
        type: conditional
        conditions:
          - if: "{{ products.wasted | sum > limit }}"
            tasks:
              - name: note
                type: agent
                agent_ref: agents/writer.agent.yml
                prompt: |
                  The shop threw away {{ products.wasted[0] }} of its {{ products.product[0] }}s.
                  Tell its manager to bake fewer of them.
        else:
          - name: note
            type: formatter
            template: Waste is within the limit.

  - name: report
    type: formatter
    template: |
      {{ totals }}
      {% for shop in shops %}
      **{{ shop.value }}**: {{ shop.verdict.note }}
      {% endfor %}
    export: {path: output/report.md, format: txt}

tests:
  - type: consistency
    task_ref: report
    n: 3
