// The routes of `sloop serve`, called in this process with no socket.

#include "cli/service.h"

#include <condition_variable>
#include <mutex>

#include "python/native/bindings.h"
#include "python/native/closable.h"

namespace sloop::python {
namespace {

// Keeps what the engine's threads write until Python comes for it.
class Answer final : public server::Responder {
 public:
  struct Piece {
    int status = 0;
    std::string bytes;
    bool is_last = false;
  };

  void send(server::Response response) override { add(response.status, response.body, true); }
  [[nodiscard]] bool can_stream() const override { return true; }
  void begin(server::Response head, std::function<void()> /*on_silence*/) override {
    add(head.status, head.body, false);
  }
  void write(std::string piece) override { add(kOk, piece, false); }
  void end() override { add(kOk, "", true); }

  void on_abandoned(std::function<void()> cancel) override {
    std::unique_lock lock(mutex_);
    if (!is_abandoned_) {
      cancel_ = std::move(cancel);
      return;
    }
    lock.unlock();
    cancel();
  }

  void abandon() {
    std::unique_lock lock(mutex_);
    is_abandoned_ = true;
    const std::function<void()> cancel = std::exchange(cancel_, {});
    const bool has_ended = unread_.is_last;
    lock.unlock();
    if (cancel && !has_ended) {
      cancel();
    }
  }

  // All that has come since the last time. After a wait in vain, that is nothing.
  Piece take() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, kSignalInterval,
                      [this] { return unread_.is_last || !unread_.bytes.empty(); });
    return {unread_.status, std::exchange(unread_.bytes, {}), unread_.is_last};
  }

 private:
  static constexpr int kOk = 200;

  void add(int status, const std::string& bytes, bool is_last) {
    const std::scoped_lock lock(mutex_);
    unread_.status = status;
    unread_.bytes += bytes;
    unread_.is_last = is_last;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  Piece unread_;
  std::function<void()> cancel_;
  bool is_abandoned_ = false;
};

using SharedService = std::shared_ptr<Closable<cli::Service>>;

struct Call {
  // The status, the next bytes, and whether they are the last.
  [[nodiscard]] nb::tuple read() const {
    while (true) {
      Answer::Piece piece;
      {
        const ReleasedGil gil;
        piece = answer->take();
      }
      if (piece.is_last || !piece.bytes.empty()) {
        return nb::make_tuple(piece.status, to_bytes(piece.bytes), piece.is_last);
      }
      check_signals();
      service->use([](cli::Service& /*open*/) {});  // A closed one would never answer.
    }
  }

  void abandon() const {
    try {
      service->use([this](cli::Service& /*open*/) { answer->abandon(); });
    } catch (const Error&) {
      // Closing has cancelled it.
    }
  }

  SharedService service;
  std::shared_ptr<Answer> answer;
};

struct LoadedService {
  LoadedService(const nb::bytes& model, const RawKeywords& keywords) {
    const cli::KeywordOptions options =
        cli::read_model_keywords(to_string(model), to_keywords(keywords));
    std::unique_ptr<cli::Service> loaded;
    load_for_python([&] {
      const auto wanted = cli::list_wanted_models(options.open, options.service);
      task = words_for(wanted.front().task).verb;
      if (wanted.front().task == Task::act) {
        fail("{} is a robot policy; load it with sloop.AutoPolicy", options.open.model);
      }
      loaded = std::make_unique<cli::Service>(wanted, options.open, options.service);
    });
    service = std::make_shared<Closable<cli::Service>>(std::move(loaded));
  }

  [[nodiscard]] Call post(const std::string& path, const std::string& content_type,
                          const nb::bytes& body) const {
    server::Request request{
        .path = path, .headers = {{"content-type", content_type}}, .body = to_string(body)};
    const auto answer = std::make_shared<Answer>();
    service->use([&](cli::Service& open) { open.api().handle(std::move(request), answer); });
    return {service, answer};
  }

  std::string task;
  SharedService service;
};

}  // namespace

void bind_service(nb::module_& module) {
  nb::class_<Call>(module, "Call").def("read", &Call::read).def("abandon", &Call::abandon);
  nb::class_<LoadedService>(module, "Service")
      .def(nb::init<const nb::bytes&, const RawKeywords&>())
      .def_ro("task", &LoadedService::task)
      .def("post", &LoadedService::post)
      .def("close", [](const LoadedService& loaded) { loaded.service->close(); });
}

}  // namespace sloop::python
