"""The written reports' charts.

`model_plots`, `tensor_plots`, `device_plots` and `language_plots` bin the values, and choose the ticks and the words.
They give `Chart`s, which `figures` draws with matplotlib for PNG and PDF, and which the HTML report's script draws too.
"""
