"""A model server whose policy heads straight for the goal."""

from vla_eval.model_servers.predict import PredictModelServer
from vla_eval.model_servers.serve import run_server


class StraightLine(PredictModelServer):
    def predict(self, obs, ctx):
        return {"actions": obs["state"]}


if __name__ == "__main__":
    run_server(StraightLine)
