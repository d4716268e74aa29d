"""Starts the Jinja fuzzer from the templates of the chat tests, and a few short ones."""

import shutil
import sys
from pathlib import Path

SHORT = [
    "{{ messages[::-1] | map(attribute='role') | unique | sort | join(', ') | upper }}",
    "{% macro f(x, y=2) %}{{ x * y }}{% if x < 9 %}{{ f(x + 1) }}{% endif %}{% endmacro %}"
    "{{ f(1) }}",
    "{% set s = namespace(t='') %}{% for i in range(3) %}{% set s.t = s.t ~ i %}{% endfor %}"
    "{{ s.t }}",
    "{{ '%s %d %.2f' % ('a', n, 0.5) }}{{ '{0} {k}'.format(1, k=2) }}{{ n // -1 }}{{ 2 ** 9 % 7 }}",
    "{{ tools | tojson(indent=2) | indent(4) | trim | replace('f', 'g') | length }}",
    "{{ messages[0].content.strip().split(' ', 1)[-1][1:-1:2].startswith(('a', 'b')) }}",
    "{% for k, v in messages[2] | dictsort if v is not none %}{{ loop.index }}{{ v }}{% endfor %}",
    "{% set x %}a{% endset %}{{ x | int(3) | float | round(1) | string | list | first }}",
]

if __name__ == "__main__":
    corpus = Path(sys.argv[1])
    for path in (Path(__file__).parents[1] / "chat/templates").glob("*.jinja"):
        shutil.copy(path, corpus)
    for index, template in enumerate(SHORT):
        (corpus / f"short{index}").write_text(template)
