#pragma once

// Between ALOHA's joints and those that openpi's base models were trained on. A row is six joints
// and a gripper for each of two arms.

#include <span>

namespace sloop {

void adapt_aloha_state(std::span<double> state);
void restore_aloha_action(std::span<double> action);

}  // namespace sloop
