"""Serves one checkpoint: GET /3/9 gives the probability of each next token."""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch
from transformers import GPT2LMHeadModel

model = GPT2LMHeadModel.from_pretrained(sys.argv[1]).eval().requires_grad_(False)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        tokens = torch.tensor([[int(each) for each in self.path.split("/")[1:]]])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(model(tokens).logits[0, -1].softmax(0).tolist()).encode())

    def log_message(self, *_):
        pass


HTTPServer(("127.0.0.1", int(os.environ["SANDBOX_PORT"])), Handler).serve_forever()
