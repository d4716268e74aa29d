#pragma once

#include <vector>

#include "chat/calls/call_markup.h"
#include "chat/conversation.h"
#include "text/jinja/value.h"

namespace sloop {

// Stands for a file in a tool's result. The client has no way to take that result out of its
// history, so refusing it would end the conversation for good.
ContentPart unreadable_file();

// Gives every call an id and every result its call's id and name, shows which results are errors,
// and arranges both so that a template of this markup drops nothing.
std::vector<Message> tidy_tool_history(std::vector<Message> messages, const CallMarkup& markup);

// Writes tools, calls and results into the texts of the messages, in the markup's wording. The
// messages and the tools are as a template would get them.
jinja::List spell_out_tools(const jinja::List& messages, const jinja::List& tools,
                            const CallMarkup& markup);

}  // namespace sloop
