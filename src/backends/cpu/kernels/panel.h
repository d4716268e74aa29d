#pragma once

// The float matrix product behind plain and FP8 weights and both halves of attention. See layout.h.

#include <array>
#include <cstddef>
#include <cstdint>

#include "backends/cpu/layout.h"
#include "backends/cpu/simd/vector.h"

SLOOP_BEGIN_KERNELS

inline constexpr int kPanelWidth = 2 * kLanes;
static_assert(kHeadPadding % kPanelWidth == 0 && kPageTokens % kPanelWidth == 0);

// How far ahead a stream is fetched, in bytes. The hardware's own prefetch stops at each page.
inline constexpr int kPrefetchDistance = 2048;
// A Zen 3 core draws a third more from memory through four streams than through one.
inline constexpr int kStreams = 4;
inline constexpr int kTurnBytes = 1024;

// One step of a panel, or one row's sums over it.
using Strip = std::array<Floats, 2>;

struct Bf16Panel {
  using Element = uint16_t;

  // Where in a step the element of the panel's `column` lies.
  static constexpr int place(int column) { return column % kLanes * 2 + column / kLanes; }

  SLOOP_INLINE static Strip load_step(const Element* step) {
    const auto pairs = load<Words>(step);
    return {widen_bf16(pairs, 0), widen_bf16(pairs, 1)};
  }
};

struct F16Panel : Bf16Panel {
  SLOOP_INLINE static Strip load_step(const Element* step) {
    const auto pairs = load<Words>(step);
    return {widen_f16(reinterpret_cast<Ints>(pairs << 16) >> 16),
            widen_f16(reinterpret_cast<Ints>(pairs) >> 16)};
  }
};

struct F32Panel {
  using Element = float;

  static constexpr int place(int column) { return column; }

  SLOOP_INLINE static Strip load_step(const Element* step) {
    return {load(step), load(step + kLanes)};
  }
};

struct Int8Panel {
  using Element = int8_t;

  static constexpr int place(int column) { return column; }

  SLOOP_INLINE static Strip load_step(const Element* step) {
    return {to_floats(load_int8(step)), to_floats(load_int8(step + kLanes))};
  }
};

// E4M3 values, divided by kUnit.
struct Fp8Panel {
  using Element = int8_t;
  static constexpr float kUnit = 256;

  static constexpr int place(int column) { return column; }

  SLOOP_INLINE static Strip load_step(const Element* step) { return load_e4m3(step); }
};

// Rows of floats.
struct FloatRows {
  float* data = nullptr;
  ptrdiff_t stride = 0;

  [[nodiscard]] float* row(ptrdiff_t index) const { return data + index * stride; }
  [[nodiscard]] FloatRows from(ptrdiff_t first_row, ptrdiff_t first_column) const {
    return {row(first_row) + first_column, stride};
  }
};

// sums[row][column] += input[row][step] * panel[step][column], step after step, for at most Rows
// rows.
template <typename Panel, int Rows = kRegisterRows>
void multiply_panel(FloatRows input, int rows, const typename Panel::Element* panel, int steps,
                    FloatRows sums) {
  if constexpr (Rows > 1) {
    if (rows < Rows) {
      multiply_panel<Panel, Rows - 1>(input, rows, panel, steps, sums);
      return;
    }
  }
  std::array<Strip, Rows> strips;
  for (int row = 0; row < Rows; ++row) {
    strips[row] = {load(sums.row(row)), load(sums.row(row) + kLanes)};
  }
  for (int step = 0; step < steps; ++step, panel += kPanelWidth) {
    prefetch(reinterpret_cast<const std::byte*>(panel) + kPrefetchDistance, 1);
    const Strip weights = Panel::load_step(panel);
    for (int row = 0; row < Rows; ++row) {
      const Floats factor = broadcast(input.row(row)[step]);
      strips[row][0] = multiply_add(factor, weights[0], strips[row][0]);
      strips[row][1] = multiply_add(factor, weights[1], strips[row][1]);
    }
  }
  for (int row = 0; row < Rows; ++row) {
    store(strips[row][0], sums.row(row));
    store(strips[row][1], sums.row(row) + kLanes);
  }
}

SLOOP_END_KERNELS
