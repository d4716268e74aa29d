// Linked into a copy of the program, in which every reply begins with the token ids in the file
// $SLOOP_SCRIPT. They still run through the model, the scheduler and the caches, so a test can
// serve any output of a large model with a tiny one.

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <utility>

#include "engine/engine.h"

namespace sloop::test {

using Submit = std::vector<RequestId>(Engine* engine, std::vector<Request> requests,
                                      const std::shared_ptr<Inbox>& inbox);

// The linker's --wrap gives Engine::submit the first name, and sends its callers to the second.
Submit submit_unscripted asm("__real_" SUBMIT_SYMBOL);
Submit submit_scripted asm("__wrap_" SUBMIT_SYMBOL);

std::vector<RequestId> submit_scripted(Engine* engine, std::vector<Request> requests,
                                       const std::shared_ptr<Inbox>& inbox) {
  const char* path = std::getenv("SLOOP_SCRIPT");
  std::ifstream file(path != nullptr ? path : "");
  const std::vector<int32_t> script(std::istream_iterator<int32_t>(file), {});
  for (Request& request : requests) {
    if (!script.empty()) {
      request.budget = TokenBudget{.tokens = 0, .end_token = -1, .closing = script};
    }
  }
  return submit_unscripted(engine, std::move(requests), inbox);
}

}  // namespace sloop::test
