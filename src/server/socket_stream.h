#pragma once

// Beast's WebSocket stream. It masks a message byte by byte, and GCC makes vectors of that only at
// -O3, where a robot's frames take a seventh of the time.

#include <array>
#include <boost/asio/buffer.hpp>
#include <boost/beast/core/buffers_range.hpp>
#include <random>

#ifndef __clang__
#pragma GCC push_options
#pragma GCC optimize("O3")
#include <boost/beast/websocket/detail/mask.hpp>
#pragma GCC pop_options
#endif

#include <boost/beast/websocket/stream.hpp>
