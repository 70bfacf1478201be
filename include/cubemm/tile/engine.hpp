// What the block loop needs from the hardware, or from a model of it.
#pragma once

#include <concepts>
#include <cstdint>

#include "cubemm/core/product.hpp"

namespace cubemm {

/// The cube core's queues. Each runs in order, and concurrently with the others.
enum class Pipe : uint8_t {
  kMte2,  // global memory to L1
  kMte1,  // L1 to L0
  kM,     // multiply
  kFix,   // L0C to global memory
};

/// A flag that `from` sets once its earlier work is done, and that `to` waits for.
struct Event {
  Pipe from;
  Pipe to;
  int id;
};

/// A run along K.
struct Window {
  int64_t first = 0;
  int64_t length = 0;

  bool operator==(const Window&) const = default;
};

/// Every move takes the slot to fill and returns a view, so an engine skips a copy by returning
/// the source. Windows count from the tile's first k.
template <class E>
concept Engine = requires(E engine, Event event, int slot, const Product& tile, Window window,
                          typename E::StagedA a, typename E::StagedB b,
                          typename E::StagedScales scales, typename E::StagedBias bias,
                          typename E::Fed fed, typename E::Accumulator accumulator) {
  engine.set_flag(event);
  engine.wait_flag(event);
  // MTE2
  { engine.stage_a(slot, tile, window) } -> std::same_as<typename E::StagedA>;
  { engine.stage_b(slot, tile, window) } -> std::same_as<typename E::StagedB>;
  { engine.stage_scales(slot, tile, window) } -> std::same_as<typename E::StagedScales>;
  { engine.stage_bias(slot, tile) } -> std::same_as<typename E::StagedBias>;
  // MTE1. The bias is null after the first step, and where the tile has none.
  { engine.feed(slot, a, b, scales, &bias, window) } -> std::same_as<typename E::Fed>;
  // M. The step at k = 0 overwrites the accumulator.
  { engine.open_accumulator(slot, tile) } -> std::same_as<typename E::Accumulator>;
  engine.multiply(accumulator, fed);
  // FIX
  engine.drain(accumulator, tile);
  // A hint: this is the tile that comes after the next one to be opened.
  engine.look_ahead(tile);
};

}  // namespace cubemm
