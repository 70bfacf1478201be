// The tuned Engine. L1 is a core's L2 cache, L0 a sub-view of it, and flags are nothing.
#pragma once

#include <memory>
#include <optional>

#include "cubemm/cpu/panel.hpp"
#include "cubemm/tile/engine.hpp"

namespace cubemm::cpu {

class CpuEngine {
 public:
  /// Activations converted for the kernel family, as [block][row].
  struct StagedA {
    const uint8_t* data;
    int64_t first_k;
  };
  struct StagedB {
    Panel panel;
    int64_t first_k;
  };
  /// Scales travel with their elements, and the bias is added while draining.
  struct StagedScales {};
  struct StagedBias {};

  struct Fed {
    const uint8_t* a;
    Panel b;
    Window window;
  };
  struct Accumulator {
    float* totals;
    const Product* tile;
  };

  /// One for each thread. `activations` is as in LinearOptions.
  explicit CpuEngine(std::optional<DType> activations = {});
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

  Fed feed(int slot, const StagedA& a, const StagedB& b, StagedScales scales,
           const StagedBias* bias, Window window) const;

  /// The tile is at most kPanelWidth wide. Packed weights are sliced at multiples of that.
  Accumulator open_accumulator(int slot, const Product& tile);
  void multiply(const Accumulator& accumulator, const Fed& fed);
  void drain(const Accumulator& accumulator, const Product& tile);

  void look_ahead(const Product& tile);

 private:
  struct State;
  /// Scratch memory outlives the engine, so a thread's next call finds it mapped and cached.
  static std::unique_ptr<State>& idle_state();
  std::unique_ptr<State> state_;
};

static_assert(Engine<CpuEngine>);

}  // namespace cubemm::cpu
