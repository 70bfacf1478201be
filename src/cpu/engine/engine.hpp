// The CPU's side of the block loop. Its three files follow a tile: engine.cpp stages and
// multiplies, lookahead.cpp says what to prefetch meanwhile, and drain.cpp stores the result.
#pragma once

#include <optional>

#include "core/workspace.hpp"
#include "cpu/engine/activations.hpp"
#include "cpu/engine/flush_subnormals.hpp"
#include "cpu/engine/tile_weights.hpp"
#include "cubemm/block/block_loop.hpp"

namespace cubemm::cpu {

/// One for each thread. Work happens in program order, so flags are nothing and each ring has one
/// slot. With dense operands a tile may be a stack of several products.
class CpuEngine {
 public:
  struct StagedA {
    Activations rows;
    Window window;
  };
  struct StagedB {
    Panel panel;  // unused where the kernel reads the weights as stored
    Span columns;
  };
  // Scales travel with their elements, and the bias is added while draining.
  struct StagedScales {};
  struct StagedBias {};
  struct Fed {
    const StagedA& a;
    const StagedB& b;
    Window step;
  };
  struct Accumulator {
    const Product& tile;
  };

  /// `memory` is as in Context.
  explicit CpuEngine(std::pmr::memory_resource* memory)
      : workspace_(memory, Workspace::Use::kWorker) {}

  /// Takes enough workspace for the plans to come.
  void reserve(int64_t bytes) { memory_ = workspace_.reserve(bytes); }
  /// Takes the plan for the next tiles, which must outlive them. What was staged is lost.
  void follow(const ProductPlan& plan) {
    plan_ = &plan;
    a_ = {plan, memory_};
  }

  /// Names the tile to prefetch for during the next pass, which it must outlive.
  void look_ahead(const Product& next) { next_tile_ = &next; }

  static void set_flag(Event /*event*/) {}
  static void wait_flag(Event /*event*/) {}

  Accumulator open_accumulator(int slot, const Product& tile);
  Span columns_from(const Product& /*tile*/, int64_t first) const {
    return weights_.block_from(first);
  }

  StagedA stage_a(int slot, const Product& tile, Window window);
  StagedB stage_b(int slot, const Product& tile, Span columns, Window window);
  static StagedScales stage_scales(int /*slot*/, const Product& /*tile*/, Window /*window*/) {
    return {};
  }
  static StagedBias stage_bias(int /*slot*/, const Product& /*tile*/) { return {}; }

  static Fed feed(int /*slot*/, const StagedA& a, const StagedB& b, StagedScales /*scales*/,
                  const StagedBias* /*bias*/, Window step) {
    return {a, b, step};
  }
  void multiply(const Accumulator& accumulator, const Fed& fed);

  void drain(const Accumulator& accumulator, const Product& tile);
  bool needs_pass_again() const { return a_.missed_a_huge_row(); }

 private:
  template <class T>
  T* part(int64_t WorkspaceLayout::* offset) const {
    return reinterpret_cast<T*>(memory_ + plan_->workspace.*offset);
  }
  float* sums() const { return part<float>(&WorkspaceLayout::sums); }
  uint8_t* column_scales() const { return part<uint8_t>(&WorkspaceLayout::column_scales); }

  Panel pack_block(const Product& tile, Span columns, Window window);
  void note_column_scales(Span columns, Window window, const uint8_t* panel, int64_t panel_bytes);
  void multiply_as_stored(const Product& tile, const Fed& fed, const PrefetchRange& ahead);

  // In lookahead.cpp.
  PrefetchRange memory_during(const Product& tile, Span columns, Window step);
  PrefetchRange memory_after_window(const Product& tile, int64_t depth);
  PrefetchRange followed_by(PrefetchRange weights, const PrefetchRange& rows);
  PrefetchRange output_under(const Product& tile, Span columns) const;

  // In drain.cpp.
  void repair_sums(const Product& tile, const Operand& weights, int64_t first, const View& sums);
  Totals finish_sums(const Product& tile, const Operand& weights, int64_t first);

  const ProductPlan* plan_ = nullptr;
  Workspace workspace_;
  uint8_t* memory_ = nullptr;
  ActivationStager a_;

  // Of the pass at hand.
  TileWeights weights_;
  Window a_window_;
  int64_t direct_columns_ = 0;  // the first ones, which the kernel stores in the output
  std::optional<FlushSubnormals> flushing_;  // only while a window is multiplied
  const Product* next_tile_ = nullptr;
  std::optional<PrefetchRange> left_by_packing_;  // for the kernel to prefetch
  PrefetchRange next_rows_;
};

static_assert(Engine<CpuEngine>);

using CpuBlockLoop = BlockLoop<CpuEngine, SeparateRings<CpuEngine>>;

}  // namespace cubemm::cpu
