"""The machines of the manual's gallery, and the problems that it poses with them."""

import re
import sys
import types
from pathlib import Path

page = sys.modules["gallery_page"] = types.ModuleType("gallery_page")
text = (Path(__file__).parents[1] / "docs/guides/gallery.md").read_text(encoding="utf-8")
code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.S))
exec(re.sub(r"^print\(.*\n", "", code, flags=re.M), vars(page))

NAMES = ["one_norm", "twin", "svm_plus", "fair", "semi", "universum", "ordinal", "crammer_singer"]
CONIC = ["robust", "dwd", "multiple", "logistic"]
PRIMALS = {name: getattr(page, name) for name in NAMES + CONIC}
