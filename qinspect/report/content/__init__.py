"""What the terminal UI and the written reports both say, as plain text and numbers.

Text goes by what it is made from:

- `qinspect.wording`: a number or a list. It knows no result, so every layer may use it.
- `guide`: nothing. These are the fixed sentences that explain a figure.
- `phrases`: a part of a result, which it describes without judging.
- `tensor_facts` and `columns`: one tensor's figures, as a list and as a table's row.
- `verdict`, `status` and `next_step`: the whole result, which they judge.
"""
