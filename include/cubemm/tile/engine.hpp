// What the block loop needs from the hardware, or from a model of it.
#pragma once

#include <concepts>
#include <cstdint>

#include "cubemm/core/product.hpp"
#include "cubemm/tile/tiling.hpp"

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

/// An engine takes Products, unless it names a `Tile` with the same members and richer views.
template <class E>
struct TileType {
  using type = Product;
};
template <class E>
  requires requires { typename E::Tile; }
struct TileType<E> {
  using type = typename E::Tile;
};
template <class E>
using TileOf = typename TileType<E>::type;

/// Every move takes the slot to fill and returns a view, so an engine skips a copy by returning
/// the source. Windows count from the tile's first k.
template <class E>
concept Engine = requires(E engine, Event event, int slot, const TileOf<E>& tile, Window window,
                          Span columns, typename E::StagedA a, typename E::StagedB b,
                          typename E::StagedScales scales, typename E::StagedBias bias,
                          typename E::Fed fed, typename E::Accumulator accumulator) {
  engine.set_flag(event);
  engine.wait_flag(event);
  // The next columns of B to stage together, from `first` on; empty after the last.
  { engine.columns_from(tile, columns.first) } -> std::same_as<Span>;
  // MTE2
  { engine.stage_a(slot, tile, window) } -> std::same_as<typename E::StagedA>;
  { engine.stage_b(slot, tile, columns, window) } -> std::same_as<typename E::StagedB>;
  { engine.stage_scales(slot, tile, window) } -> std::same_as<typename E::StagedScales>;
  { engine.stage_bias(slot, tile) } -> std::same_as<typename E::StagedBias>;
  // MTE1. The bias is null after the first step, and where the tile has none.
  { engine.feed(slot, a, b, scales, &bias, window) } -> std::same_as<typename E::Fed>;
  // M. The step at k = 0 overwrites the accumulator.
  { engine.open_accumulator(slot, tile) } -> std::same_as<typename E::Accumulator>;
  engine.multiply(accumulator, fed);
  // FIX
  engine.drain(accumulator, tile);
  // Whether the pass must run again, because A has to be staged differently. Its output is then
  // not final.
  { engine.needs_pass_again() } -> std::same_as<bool>;
};

/// An engine whose L1 tile may be several L0 tiles. The others stage each L0 tile by itself.
template <class E>
concept SubTileEngine =
    Engine<E> && requires(E engine, const BlockTiling& tiling, Region region, typename E::StagedA a,
                          typename E::StagedB b, typename E::StagedBias bias,
                          typename E::Accumulator accumulator) {
      // Lays out the buffers, and returns the rows and columns that one L0C slot holds.
      { engine.allocate(tiling) } -> std::same_as<Region>;
      { engine.narrow(a, region) } -> std::same_as<typename E::StagedA>;
      { engine.narrow(b, region) } -> std::same_as<typename E::StagedB>;
      { engine.narrow(bias, region) } -> std::same_as<typename E::StagedBias>;
      { engine.narrow(accumulator, region) } -> std::same_as<typename E::Accumulator>;
    };

}  // namespace cubemm
