"""Runs models as a user of the stock loader would, importing nothing of Ulna's. support.run_guest drives it."""

import importlib
import json
import sys
from pathlib import Path

import numpy as np


def run_job(host, delegate, job):
    interpreter = host.Interpreter(job["model"], experimental_delegates=[delegate], num_threads=2)
    with np.load(job["stem"] + ".in.npz") as archive:
        arrays = iter([archive[f"arr_{position}"] for position in range(len(archive))])
    interpreter.allocate_tensors()
    outputs = []
    for _ in range(job["runs"]):
        feed = [(details, next(arrays)) for details in interpreter.get_input_details()]
        for details, values in feed:
            if tuple(details["shape"]) != values.shape:
                interpreter.resize_tensor_input(details["index"], values.shape)
        interpreter.allocate_tensors()
        for details, values in feed:
            if values.size:
                interpreter.set_tensor(details["index"], values)
        interpreter.invoke()
        for details in interpreter.get_output_details():
            empty = not details["shape"].all()
            outputs.append(
                np.empty(details["shape"], details["dtype"]) if empty else interpreter.get_tensor(details["index"])
            )
    np.savez(job["stem"] + ".out.npz", *outputs)


def main():
    order = json.loads(Path(sys.argv[1]).read_text())
    host = importlib.import_module(order["host"] + ".interpreter")
    delegate = host.load_delegate(order["library"], order["options"])
    errors = []
    for job in order["jobs"]:
        try:
            errors.append(run_job(host, delegate, job))
        except (RuntimeError, ValueError) as error:
            errors.append(str(error) or repr(error))
    print(json.dumps(errors))


if __name__ == "__main__":
    main()
