// The tuned Engine. L1 is a core's L2 cache, L0 a sub-view of it, and flags are nothing.
#pragma once

#include <memory>
#include <optional>

#include "cubemm/tile/engine.hpp"

namespace cubemm::cpu {

/// How the products of one output are added up.
enum class SumOrder : uint8_t {
  /// Along K. A row's bits then depend on neither the tiling, the other rows nor packing.
  kSequential,
  /// Each lane takes a share of K, and the bits depend on the K windows. Dense weights with
  /// contiguous rows are then read in place, which is faster for very few rows or columns.
  kInLanes,
};

/// Takes tiles of any shape. With dense operands a tile may be a stack of several products.
class CpuEngine {
 public:
  /// Activations converted for the kernel family.
  struct StagedA {
    Window window;
  };
  /// Weights are fetched and packed while they are multiplied. Scales travel with their elements,
  /// and the bias is added while draining.
  struct StagedB {};
  struct StagedScales {};
  struct StagedBias {};

  /// Kernels run best on long stretches of K, so only the last step of A's window has work.
  struct Fed {
    std::optional<Window> window;
  };
  struct Accumulator {
    const Product* tile;
  };

  /// One for each thread. `activations` is as in LinearOptions.
  explicit CpuEngine(std::optional<DType> activations = {}, SumOrder order = SumOrder::kSequential);
  ~CpuEngine();
  CpuEngine(const CpuEngine&) = delete;
  CpuEngine& operator=(const CpuEngine&) = delete;

  static void set_flag(Event /*event*/) {}
  static void wait_flag(Event /*event*/) {}

  StagedA stage_a(int slot, const Product& tile, Window window);
  StagedB stage_b(int slot, const Product& tile, Window window);
  static StagedScales stage_scales(int /*slot*/, const Product& /*tile*/, Window /*window*/) {
    return {};
  }
  static StagedBias stage_bias(int /*slot*/, const Product& /*tile*/) { return {}; }

  static Fed feed(int /*slot*/, const StagedA& a, StagedB /*b*/, StagedScales /*scales*/,
                  const StagedBias* /*bias*/, Window step) {
    const bool is_last = step.first + step.length == a.window.first + a.window.length;
    return {is_last ? std::optional(a.window) : std::nullopt};
  }

  Accumulator open_accumulator(int slot, const Product& tile);
  void multiply(const Accumulator& accumulator, const Fed& fed) {
    if (fed.window) multiply_window(*accumulator.tile, *fed.window);
  }
  void drain(const Accumulator& accumulator, const Product& tile);

  void look_ahead(const Product& tile);

 private:
  struct State;
  /// Scratch memory outlives the engine, so a thread's next call finds it mapped and cached.
  static std::unique_ptr<State>& idle_state();
  void multiply_window(const Product& tile, Window window);

  std::unique_ptr<State> state_;
};

static_assert(Engine<CpuEngine>);

}  // namespace cubemm::cpu
