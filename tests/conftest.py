from hypothesis import Phase, settings

from svmqp.support import payback

# Whether compiled code runs must not depend on which tests came before.
payback.WORTH_LOADING = payback.WORTH_COMPILING = 0

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    phases=[Phase.generate],
)
settings.load_profile("seeded")
