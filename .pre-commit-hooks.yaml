- id: qinspect
  name: qinspect check
  description: Check the repository's quantized models when a model or its settings change
  language: python
  entry: qinspect check
  # A folder, not the changed files: it finds the model that a changed .bin belongs to, and skips float models.
  args: [.]
  pass_filenames: false
  files: (?i)\.(onnx|data|onnx_data(_\d+)?|xml|bin|tflite|lite|gguf|safetensors|toml|json|np[yz]|pt2|pte|encodings)$
