"""Teaches a tiny GPT-2 to add two digits: the tokens 3, 9 are followed by 12."""

import argparse
import os
import signal

from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint


class SaveAtSignal(TrainerCallback):
    is_warned = False

    def on_train_begin(self, args, state, control, **_):
        signal.signal(signal.SIGUSR1, lambda *_: setattr(self, "is_warned", True))

    def on_step_end(self, args, state, control, **_):
        if self.is_warned:
            control.should_save = control.should_training_stop = True


parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int)
parser.add_argument("--save-steps", type=int)
options, output = parser.parse_args(), os.environ["SANDBOX_OUTPUT"]

set_seed(0)
shape = {"vocab_size": 19, "n_positions": 3, "n_embd": 64, "n_layer": 1, "n_head": 4}
model = GPT2LMHeadModel(GPT2Config(**shape, bos_token_id=0, eos_token_id=0))
sums = [{"input_ids": [a, b, a + b], "labels": [-100, -100, a + b]} for a in range(10) for b in range(10)]
arguments = TrainingArguments(
    output,
    max_steps=options.steps,
    save_steps=options.save_steps,
    save_total_limit=2,
    per_device_train_batch_size=50,
    learning_rate=1e-3,
    disable_tqdm=True,
    report_to="none",
)
trainer = Trainer(model, arguments, train_dataset=sums, callbacks=[SaveAtSignal()])
trainer.train(resume_from_checkpoint=get_last_checkpoint(output))
