#pragma once

// Embeddings, reranking and decisions.

#include "server/routes.h"

namespace sloop::server::retrieval {

void embed_as_openai(const CatalogCall& call);
void embed_as_ollama(const CatalogCall& call);
// Ollama's older route, for one text.
void embed_one_as_ollama(const CatalogCall& call);
// As Cohere and Jina have it.
void rerank(const CatalogCall& call);
void decide(const CatalogCall& call);

}  // namespace sloop::server::retrieval
