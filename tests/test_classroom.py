"""What results call things, in a class's words."""

import gdlab as gd

REVENUE = gd.problems.revenue()


def test_sgd_on_all_rows_is_called_gradient_descent():
    whole, batched = (gd.minimize(REVENUE, gd.SGD(1e-3), steps=3, batch_size=n) for n in (12, 4))
    assert whole.summary().facts["optimizer"] == "gradient descent (lr=0.001)"
    assert batched.summary().facts["optimizer"] == "SGD(lr=0.001)"
