#pragma once

#include <memory>
#include <string_view>
#include <variant>

#include "server/api_error.h"
#include "server/exchange.h"

namespace sloop::server {

struct Call;
struct CatalogCall;
class Catalog;

// Answered at once on the connection's thread, so that /health never waits behind a long prompt.
using Get = Response (*)(const Request& head, const Catalog& models);
// Run on a worker, with its JSON body parsed. What it throws is the answer.
using Post = void (*)(const Call& call);
// The same, for a route that is not the chat model's.
using CatalogPost = void (*)(const CatalogCall& call);
// The same, for a body that is not JSON.
using Upload = void (*)(const Request& request, const Catalog& models,
                        const std::shared_ptr<Responder>& responder);

struct Route {
  std::string_view path;  // A last * stands for any text.
  std::variant<Get, Post, CatalogPost, Upload> handler;
  bool needs_key = true;
  CatalogPost for_speech = nullptr;  // It takes a Post's place for a speech model.
};

// Null if there is none.
const Route* find_route(std::string_view path);
bool needs_key(std::string_view path);

// That of the protocol that a request speaks, whether or not it has a route.
ErrorShape error_shape_of(const Request& head);

}  // namespace sloop::server
