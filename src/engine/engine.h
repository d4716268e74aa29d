#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "engine/inbox.h"
#include "engine/memory_plan.h"
#include "engine/request.h"
#include "engine/serving.h"
#include "models/load_progress.h"

namespace sloop {

class CacheStore;

// Answers many requests at once, on a thread of its own. Every call is safe from any thread, and
// none but the destructor waits for the device.
class Engine {
 public:
  // Loads the model, which must outlive the engine. The plan comes from plan_serving() with the
  // same `serving`. Prefixes that leave the device go to `store`, if there is one.
  Engine(Model& model, const MemoryPlan& plan, const ServingOptions& serving,
         std::shared_ptr<CacheStore> store = {}, const LoadProgress& progress = {});
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  // Cancels what is left, and hands the prefix cache to a store that outlasts the process.
  ~Engine();

  [[nodiscard]] const MemoryPlan& plan() const;

  // Accepts all of the requests, or throws a Refusal and accepts none. Each accepted request ends
  // with exactly one event that has `finish`. Requests that begin alike share that work.
  std::vector<RequestId> submit(std::vector<Request> requests, const std::shared_ptr<Inbox>& inbox);
  // Throws the Refusal that submit() would for a request that is invalid or too long.
  void check(const std::vector<Request>& requests) const;
  // Ends a request after the step that is under way. One that has ended is left alone.
  void cancel(RequestId id);
  // Refuses new requests from now on. Accepted ones run on.
  void drain();

  [[nodiscard]] Health health() const;
  [[nodiscard]] EngineStatistics statistics() const;

 private:
  class Loop;

  std::unique_ptr<Loop> loop_;
};

}  // namespace sloop
