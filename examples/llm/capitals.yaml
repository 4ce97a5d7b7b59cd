# An lm-eval task, not a pipeline. Its eight questions and answers are model-written, to show the
# wiring; they measure nothing about a model.
task: capitals
custom_dataset: !function capitals.load_questions
test_split: test
output_type: generate_until
doc_to_text: "{{question}}"
doc_to_target: "{{answer}}"
generation_kwargs: {max_gen_toks: 20, do_sample: false, until: ["\n\n"]}
process_results: !function capitals.judge
metric_list:
  - {metric: acc, aggregation: mean, higher_is_better: true}
metadata: {version: 1}
