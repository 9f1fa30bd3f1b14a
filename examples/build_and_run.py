"""Builds a small classifier, runs it, and checks that the stock interpreter agrees on the saved file."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import ulna

random = np.random.default_rng(0)

net = ulna.Network()
image = net.input((1, 32, 32, 3), name="image")
x = net.conv_2d(image, random.normal(size=(8, 3, 3, 3)), np.zeros(8), stride_h=2, stride_w=2)
x = net.relu(net.batch_norm(x, mean=random.normal(size=8), variance=random.uniform(1, 2, 8)))
x = net.fully_connected(net.mean(x, [1, 2]), random.normal(size=(4, 8)))
net.output(net.softmax(x, name="scores"))
print(net)

picture = random.random((1, 32, 32, 3), np.float32)
[scores] = net.run(picture)
print("scores:", scores.round(3))

net.save("classifier.tflite")
interpreter = Interpreter("classifier.tflite")
interpreter.allocate_tensors()
interpreter.set_tensor(interpreter.get_input_details()[0]["index"], picture)
interpreter.invoke()
np.testing.assert_allclose(scores, interpreter.get_tensor(interpreter.get_output_details()[0]["index"]), atol=1e-5)
print("the stock interpreter agrees")
