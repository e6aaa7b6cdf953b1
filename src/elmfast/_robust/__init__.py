"""Bad lab values: how to tell them, and how to fit without them."""
