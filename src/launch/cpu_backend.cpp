#include <utility>

#include "cubemm/cpu/engine.hpp"
#include "cubemm/launch/context.hpp"
#include "cubemm/tensor/plain_operand.hpp"
#include "launch/backend.hpp"

namespace cubemm {

namespace {

/// One operand, from tile to tile.
struct Side {
  /// True if the block would take the new operand for the fully loaded one.
  bool move_to(const TensorOperand& next, bool hf32) {
    step = next.elements.layout.rows.first - last.elements.layout.rows.first;
    if (is_full_load && is_known && next == last && plain.is_copy()) return false;
    plain.assign(next, hf32);
    last = next;
    is_known = true;
    return is_full_load && plain.is_copy();
  }

  /// The rows that lie `distance` further on in the tensor, if it has any there.
  std::optional<Operand> ahead(int64_t distance) const {
    const Axis& rows = last.elements.layout.rows;
    const int64_t first = rows.first + distance;
    if (plain.is_copy() || rows.run != 0 || first < 0 || first >= rows.total) return std::nullopt;
    return plain.operand().slice_rows(distance, std::min(rows.count, rows.total - first));
  }

  bool is_full_load = false;
  bool is_known = false;
  TensorOperand last{};
  int64_t step = 0;
  PlainOperand plain{};
};

class CpuBackend final : public TensorBlock::Backend {
 public:
  CpuBackend(const OperandTypes& types, FullLoad full_load)
      : engine_(std::nullopt, block_context().sum_order),
        block_(engine_, types.a, full_load),
        a_{full_load == FullLoad::kA},
        b_{full_load == FullLoad::kB} {}

  void init(const GemmShape& problem, const BlockParams& params) override {
    block_.init(problem, params);
    next_problem(problem);
  }

  void next_problem(const GemmShape& problem) override {
    block_.next_problem(problem);
    problem_ = problem;
    a_.is_known = b_.is_known = false;
  }

  void run(const TensorProduct& tile) override {
    const bool hf32 = block_context().hf32;
    if (hf32 != std::exchange(hf32_, hf32)) next_problem(problem_);
    const bool follows_a_tile = a_.is_known;
    const bool replaces_a = a_.move_to(tile.a, hf32);
    const bool replaces_b = b_.move_to(tile.b, hf32);
    if (replaces_a || replaces_b) block_.next_problem(problem_);

    const Product product{a_.plain.operand(),
                          b_.plain.operand(),
                          tile.bias.empty() ? View{} : required_view("the bias", tile.bias),
                          required_view("C", tile.c),
                          {tile.activation, 1, tile.accumulates ? 1.0F : 0.0F}};
    guess_next(product, follows_a_tile && a_.step == 0 && b_.step != 0 ? b_.step : tile.n());
    block_(product);
  }

 private:
  /// The documented calls name no next tile to prefetch, but schedulers keep going along N.
  void guess_next(Product next, int64_t n_step) {
    if (const auto b = b_.ahead(n_step)) {
      next.b = *b;
    } else if (const auto a = a_.ahead(next.m())) {
      next.a = *a;
    } else {
      return;
    }
    engine_.look_ahead(next);
  }

  cpu::CpuEngine engine_;
  EitherBlock<cpu::CpuEngine> block_;
  Side a_;
  Side b_;
  GemmShape problem_;
  bool hf32_ = false;
};

}  // namespace

std::unique_ptr<TensorBlock::Backend> make_cpu_backend(const OperandTypes& types,
                                                       FullLoad full_load) {
  return std::make_unique<CpuBackend>(types, full_load);
}

}  // namespace cubemm
