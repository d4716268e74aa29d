"""For each route, a valid request that uses as many of its fields as it can."""

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
FUNCTION = {"name": "read", "description": "Reads", "parameters": SCHEMA}
TEXT = {"type": "text", "text": "a"}

RICH_REQUESTS = {
    "/v1/chat/completions": {
        "messages": [
            {"role": "user", "content": [TEXT]},
            {
                "role": "assistant",
                "reasoning_content": "b",
                "tool_calls": [{"id": "c", "function": {"name": "read", "arguments": "{}"}}],
            },
            {"role": "tool", "tool_call_id": "c", "content": "d"},
        ],
        "tools": [{"type": "function", "function": FUNCTION}],
        "tool_choice": {
            "type": "allowed_tools",
            "allowed_tools": {"mode": "auto", "tools": [{"function": {"name": "read"}}]},
        },
        "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
        "stream": True,
        "stream_options": {"include_usage": True},
    },
    "/v1/messages": {
        "system": [TEXT],
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "document", "title": "a", "source": {"type": "text", "data": "b"}},
                    {"type": "search_result", "source": "a", "title": "b", "content": [TEXT]},
                ],
            },
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "", "signature": "c2xvb3AxYQ=="},
                    {"type": "tool_use", "id": "c", "name": "read", "input": {"path": "a"}},
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "c", "content": [TEXT], "is_error": True}
                ],
            },
            {"role": "system", "content": "e", "clear_at": "next_user_message"},
        ],
        "tools": [{"name": "read", "input_schema": SCHEMA, "input_examples": [{}]}],
        "tool_choice": {"type": "tool", "name": "read", "disable_parallel_tool_use": True},
        "thinking": {"type": "enabled", "budget_tokens": 8, "display": "omitted"},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
        "stop_sequences": ["x"],
        "stream": True,
    },
    "/v1/responses": {
        "instructions": "a",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "a"}]},
            {"type": "reasoning", "summary": [{"text": "b"}], "encrypted_content": "c2xvb3Ax"},
            {"type": "function_call", "call_id": "c", "namespace": "files", "name": "read"},
            {"type": "custom_tool_call", "call_id": "d", "name": "patch", "input": "e"},
            {
                "type": "tool_search_output",
                "tools": [{"type": "tool_search", "execution": "client"}],
            },
            {"type": "configuration_update", "reasoning": {"effort": "high"}},
            {"type": "agent_message", "content": [{"type": "input_text", "text": "a"}]},
            {"type": "function_call_output", "call_id": "c", "output": "f"},
        ],
        "tools": [
            {"type": "namespace", "name": "files", "tools": [{"type": "function"} | FUNCTION]},
            {
                "type": "custom",
                "name": "patch",
                "format": {"type": "grammar", "syntax": "regex", "definition": ".*"},
            },
            {"type": "web_search"},
        ],
        "tool_choice": {"type": "custom", "name": "patch"},
        "reasoning": {"effort": "low", "summary": "auto"},
        "include": ["reasoning.encrypted_content"],
        "text": {"format": {"type": "json_object"}},
        "stream": True,
    },
    "/api/chat": {
        "model": "a",
        "messages": [
            {"role": "user", "content": "a", "images": []},
            {
                "role": "assistant",
                "thinking": "b",
                "tool_calls": [{"function": {"name": "read", "arguments": {"path": "a"}}}],
            },
            {"role": "tool", "tool_name": "read", "content": "c"},
        ],
        "tools": [{"type": "function", "function": FUNCTION}],
        "format": "json",
        "think": "low",
        "keep_alive": "1h30m",
        "logprobs": True,
        "options": {"num_predict": 4, "repeat_last_n": 64, "stop": ["x"], "seed": 1},
    },
    "/api/generate": {"prompt": "a", "system": "b", "context": [], "raw": False, "format": SCHEMA},
}
