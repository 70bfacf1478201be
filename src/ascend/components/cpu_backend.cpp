#include <utility>

#include "ascend/components/backend.hpp"
#include "cpu/engine/engine.hpp"
#include "cpu/machine.hpp"
#include "cpu/plan/blocking.hpp"
#include "cubemm/ascend/components/block_context.hpp"
#include "cubemm/ascend/tensor/strided_operand.hpp"

namespace cubemm {

namespace {

/// One operand, from tile to tile.
struct Side {
  /// Returns true if a new copy replaced the fully loaded operand. It may have the same address, so
  /// the block loop must unload.
  bool move_to(const TensorOperand& next, bool hf32) {
    step = next.elements.layout.rows.first - rows.first;
    rows = next.elements.layout.rows;
    if (copied == next) return false;
    strided.assign(next, hf32);
    copied.reset();
    if (is_full_load && strided.is_copy()) copied = next;
    return copied.has_value();
  }

  /// Whether the tensor has rows `distance` further on that the engine would read in place.
  bool reaches(int64_t distance) const {
    const int64_t first = rows.first + distance;
    return !strided.is_copy() && rows.run == 0 && first >= 0 && first < rows.total;
  }

  Operand moved_by(int64_t distance) const {
    return strided.operand().slice_rows(distance,
                                        std::min(rows.count, rows.total - rows.first - distance));
  }

  bool is_full_load = false;
  Axis rows{};
  int64_t step = 0;
  StridedOperand strided{};
  /// The fully loaded operand, where `strided` holds a copy of it.
  std::optional<TensorOperand> copied{};
};

class CpuBackend final : public TensorBlock::Backend {
 public:
  void configure(const BlockTiling& tiling) override {
    tiling_ = tiling;
    a_.is_full_load = tiling.full_load == FullLoad::kA;
    b_.is_full_load = tiling.full_load == FullLoad::kB;
    unload();
  }

  void unload() override {
    loop_.unload();
    a_.copied.reset();
    b_.copied.reset();
    follows_a_tile_ = false;
  }

  void run(const TensorProduct& tile) override {
    const bool hf32 = block_context().hf32;
    if (hf32 != std::exchange(hf32_, hf32)) unload();
    const bool replaces_a = a_.move_to(tile.a, hf32);
    const bool replaces_b = b_.move_to(tile.b, hf32);
    if (replaces_a || replaces_b) loop_.unload();

    product_.a = a_.strided.operand();
    product_.b = b_.strided.operand();
    product_.bias = tile.bias.empty() ? View{} : required_view("the bias", tile.bias);
    product_.c = required_view("C", tile.c);
    product_.epilogue = {tile.activation, 1, tile.accumulates ? 1.0F : 0.0F};
    follow_plan();
    look_ahead();
    loop_(product_);
  }

 private:
  /// The kernel's parameters shape the passes, and the planner the blocks within them. Each call
  /// may bring other tensors, so every tile is planned. What is staged stays while the plan is
  /// unchanged.
  void follow_plan() {
    const auto clamped = [](int64_t size, int64_t extent) {
      return std::min(size, std::max<int64_t>(extent, 1));
    };
    const cpu::TileShape pass{clamped(tiling_.base_m, product_.m()),
                              clamped(tiling_.base_n, std::max(b_.rows.total, product_.n())),
                              clamped(tiling_.a_window, product_.k()), tiling_.full_load};
    const cpu::ProductPlan plan = cpu::plan_blocks(
        product_, cpu::choose_kernel(*machine_.isa, product_.a.type(), product_.b.type(), {}),
        order_, pass, machine_.budget);
    if (plan == plan_) return;
    plan_ = {};  // in case there is no memory
    engine_.reserve(plan.workspace.bytes);
    engine_.follow(plan_ = plan);
    loop_.configure(plan.block_tiling());
  }

  /// The documented calls name no next tile to prefetch, but schedulers keep going along N, or
  /// along M where B stays.
  void look_ahead() {
    const bool has_course = std::exchange(follows_a_tile_, true) && a_.step == 0 && b_.step != 0;
    const int64_t along_n = has_course ? b_.step : b_.rows.count;
    const bool can_go_down = a_.reaches(a_.rows.count);
    if (b_.reaches(along_n) && !(b_.is_full_load && can_go_down)) {
      hint(product_.a, b_.moved_by(along_n));
    } else if (can_go_down) {
      hint(a_.moved_by(a_.rows.count), product_.b);
    }
  }

  void hint(const Operand& a, const Operand& b) {
    next_.a = a;
    next_.b = b;
    engine_.look_ahead(next_);
  }

  cpu::Machine machine_{{.threads = 1}};
  cpu::SumOrder order_ = block_context().sum_order;
  BlockTiling tiling_;
  cpu::ProductPlan plan_;
  cpu::CpuEngine engine_{machine_.memory};
  cpu::CpuBlockLoop loop_{engine_};
  Side a_;
  Side b_;
  Product product_;
  Product next_;
  bool hf32_ = false;
  bool follows_a_tile_ = false;
};

}  // namespace

std::unique_ptr<TensorBlock::Backend> make_cpu_backend() { return std::make_unique<CpuBackend>(); }

}  // namespace cubemm
