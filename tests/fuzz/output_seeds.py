"""Starts the output fuzzer from calls in each markup, alone, after text and inside reasoning."""

import itertools
import sys
from pathlib import Path

ARGUMENTS = r'{"path": "a \"é\"\n\u00e9", "edits": [{"k": null}, -1.5e3], "force": true}'
# In the order of kMarkups.
CALLS = [
    "<tool_call>\n<function=edit>\n<parameter=path>\na < é\n</parameter>\n<parameter=edits>\n"
    "[{'k': None}]\n</parameter>\n<parameter=either>\n{}\n</parameter>\n</function>\n</tool_call>",
    f'<tool_call>\n{{"name": "edit", "arguments": {ARGUMENTS}}}\n</tool_call>',
    '<function name="edit"><param name="path"><![CDATA[a < é]]></param>'
    '<param name="depth">3</param></function>',
    '<|tool_call>call:edit{path:<|"|>a "é"<|"|>,edits:[{k:null},1]}<tool_call|>',
    f'{{"name": "edit", "parameters": {ARGUMENTS}}}',
    '<|tool_call|>[{"arguments": "{}", "name": "now"}, {"name": "now"}]<|/tool_call|>',
]
OPENINGS = ["", "Hi 🦜\n", "<think>\nHm.\n</think>\n\n", "<|channel>thought\nHm.\n<channel|>"]
FLAGS = [0, 1, 2, 16, 32]

if __name__ == "__main__":
    choices = itertools.product(enumerate(CALLS), OPENINGS, FLAGS)
    for index, ((markup, call), opening, flags) in enumerate(choices):
        output = f"{opening}{call}\n{call}".encode()
        (Path(sys.argv[1]) / f"output{index}").write_bytes(bytes([markup, flags]) + output)
