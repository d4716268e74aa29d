// The sockets, access rules and limits of `sloop serve POLICY`, with answers that Python works out.

#include <atomic>
#include <condition_variable>
#include <future>
#include <map>
#include <mutex>

#include "base/error.h"
#include "cli/serve.h"
#include "python/native/bindings.h"
#include "server/openpi/message.h"

namespace sloop::python {
namespace {

// It lives as long as its connection.
struct ConnectionMark {};

struct Question {
  std::weak_ptr<ConnectionMark> connection;
  std::string_view message;  // Valid until it is answered.
  std::promise<std::string> answer;
};

// Hands questions from the sockets' one worker to the thread that Python lent.
class Counter {
 public:
  // A question that is dropped unanswered throws here.
  std::string ask(const std::shared_ptr<ConnectionMark>& connection, std::string_view message) {
    std::unique_lock lock(mutex_);
    if (is_closed_) {
      fail("the server is stopping");
    }
    auto answer = waiting_.emplace(Question{connection, message, {}}).answer.get_future();
    lock.unlock();
    changed_.notify_one();
    try {
      return answer.get();
    } catch (const std::future_error&) {
      fail("the server is stopping");
    }
  }

  // Nothing, after a wait in vain.
  std::optional<Question> next() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, kSignalInterval, [this] { return waiting_ || is_closed_; });
    return std::exchange(waiting_, std::nullopt);
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    waiting_.reset();
    changed_.notify_one();
  }

  [[nodiscard]] bool is_closed() const { return is_closed_; }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Question> waiting_;
  std::atomic<bool> is_closed_ = false;
};

// Each connection's function from a message to a pair: the reply, and whether it is a failure's.
// All its members need the GIL.
class Answerers {
 public:
  explicit Answerers(nb::callable open) : open_(std::move(open)) {}

  void answer(Question& question) {
    nb::object& answerer = by_connection_[question.connection];
    if (!answerer.is_valid()) {
      answerer = open_();
    }
    const auto [reply, has_failed] =
        nb::cast<std::pair<nb::bytes, bool>>(answerer(to_bytes(question.message)));
    if (has_failed) {
      question.answer.set_exception(std::make_exception_ptr(Error(to_string(reply))));
    } else {
      question.answer.set_value(to_string(reply));
    }
  }

  void forget_closed() {
    std::erase_if(by_connection_, [](const auto& entry) { return entry.first.expired(); });
  }

 private:
  nb::callable open_;
  std::map<std::weak_ptr<ConnectionMark>, nb::object, std::owner_less<>> by_connection_;
};

class PolicyServer {
 public:
  PolicyServer(const std::string& host, uint16_t port, int timeout_seconds, std::string api_key,
               std::vector<std::string> origins, std::vector<std::string> hosts)
      : timeout_(timeout_seconds),
        http_(std::make_unique<server::HttpServer>(
            server::HttpOptions{.host = host, .port = port, .client_timeout = timeout_})),
        rules_{.api_key = std::move(api_key),
               .origins = std::move(origins),
               .hosts = std::move(hosts),
               .checks_host = http_->is_loopback()},
        port_(http_->port()) {}

  [[nodiscard]] int port() const { return port_; }
  [[nodiscard]] bool is_loopback() const { return rules_.checks_host; }

  void run(const nb::bytes& metadata, const nb::callable& open, const nb::callable& on_listening) {
    const std::unique_ptr<server::HttpServer> http = std::move(http_);
    if (!http) {
      fail("the server has run or has been stopped; make a new one");
    }
    Answerers answerers(open);
    const std::string greeting = to_string(metadata);
    ReleasedGil gil;
    cli::serve_dialogues(
        [&] { return open_dialogue(greeting); }, *http, rules_, timeout_,
        [&] {
          try {
            gil.meanwhile([&] { on_listening(); });
            answer_until_closed(gil, answerers);
          } catch (...) {
            counter_.close();  // The sockets wait for their worker, which may be waiting here.
            throw;
          }
        });
  }

  void stop() {
    http_.reset();
    counter_.close();
  }

 private:
  server::Dialogue open_dialogue(const std::string& greeting) {
    return {.greeting = greeting,
            .answer = [this, mark = std::make_shared<ConnectionMark>()](std::string_view message) {
              // So Python unpacks nothing that is malformed or past a limit.
              const server::openpi::ObservationMessage checked(message);
              return counter_.ask(mark, message);
            }};
  }

  void answer_until_closed(ReleasedGil& gil, Answerers& answerers) {
    while (!counter_.is_closed()) {
      std::optional<Question> question = counter_.next();
      gil.meanwhile([&] {
        check_signals();
        if (question) {
          answerers.answer(*question);
        }
        answerers.forget_closed();
      });
    }
  }

  std::chrono::seconds timeout_;
  std::unique_ptr<server::HttpServer> http_;  // Until it runs. The GIL guards it.
  server::AccessRules rules_;
  int port_;
  Counter counter_;
};

}  // namespace

void bind_policy_server(nb::module_& module) {
  using Names = std::vector<std::string>;
  nb::class_<PolicyServer>(module, "PolicyServer")
      .def(nb::init<const std::string&, uint16_t, int, std::string, Names, Names>())
      .def_prop_ro("port", &PolicyServer::port)
      .def_prop_ro("is_loopback", &PolicyServer::is_loopback)
      .def("run", &PolicyServer::run)
      .def("stop", &PolicyServer::stop);
}

}  // namespace sloop::python
