// The Engine that runs the block loop on a checked Core.
#pragma once

#include "cubemm/ascend/model/buffer_plan.hpp"
#include "cubemm/ascend/model/core.hpp"

namespace cubemm::cube {

class CubeEngine {
 public:
  using Tile = TensorProduct;

  /// [rows, K] in L1, from `first_k` on.
  struct Block {
    LocalMatrix matrix;
    int64_t first_k = 0;
  };
  struct StagedA : Block {};
  struct StagedB : Block {};
  struct StagedScales {
    LocalMatrix a;
    LocalMatrix b;
    int64_t first_k = 0;
  };
  using StagedBias = LocalMatrix;

  struct Fed {
    MmadOperands operands;
    MmadParams params;
  };
  /// The L0 tiles of a pass lie one after another, band by band.
  struct Accumulator {
    int64_t address = 0;
    int64_t cols = 0;
  };

  CubeEngine(Core& core, const OperandTypes& types) : core_(core), types_(types) {}

  void set_flag(Event event, Site site = Site::current()) { core_.set_flag(event, site); }
  void wait_flag(Event event, Site site = Site::current()) { core_.wait_flag(event, site); }
  void set_hf32(bool enabled) { hf32_ = enabled; }

  Region allocate(const BlockTiling& tiling);

  /// B is staged with all of its columns.
  static Span columns_from(const Tile& tile, int64_t first) { return {first, tile.n() - first}; }

  StagedA stage_a(int slot, const Tile& tile, Window window);
  StagedB stage_b(int slot, const Tile& tile, Span columns, Window window);
  StagedScales stage_scales(int slot, const Tile& tile, Window window);
  StagedBias stage_bias(int slot, const Tile& tile);

  static StagedA narrow(const StagedA& a, Region region) {
    return {{a.matrix.slice(region.row, 0, region.rows, a.matrix.cols()), a.first_k}};
  }
  static StagedB narrow(const StagedB& b, Region region) {
    return {{b.matrix.slice(region.col, 0, region.cols, b.matrix.cols()), b.first_k}};
  }
  static StagedBias narrow(const StagedBias& bias, Region region) {
    return bias.slice(0, region.col, 1, region.cols);
  }
  static Accumulator narrow(const Accumulator& accumulator, Region region);

  Fed feed(int slot, const StagedA& a, const StagedB& b, const StagedScales& scales,
           const StagedBias* bias, Window window);

  Accumulator open_accumulator(int slot, const Tile& tile) const;
  void multiply(const Accumulator& accumulator, Fed fed);
  void drain(const Accumulator& accumulator, const Tile& tile);
  static bool needs_pass_again() { return false; }

 private:
  Block stage(int64_t address, const TensorOperand& operand, bool is_k_major, Window window);
  LocalMatrix stage_scales_of(int64_t address, const TensorOperand& operand, Window window);
  int64_t feed_bias(int slot, const StagedBias& bias);

  Core& core_;
  OperandTypes types_;
  BlockTiling tiling_;
  BufferPlan plan_;
  bool hf32_ = false;
};

static_assert(SubTileEngine<CubeEngine>);

}  // namespace cubemm::cube
