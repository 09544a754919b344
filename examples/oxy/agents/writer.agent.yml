model: small
context:
  - name: style
    type: file
    src: [agents/style.md]
system_instructions: |
  You write notes for the managers of a bakery's shops.
  {{ context.style[0] }}
