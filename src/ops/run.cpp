#include "ops/run.hpp"

#include <vector>

#include "cpu/instruction_sets.hpp"
#include "cpu/plan/any_order.hpp"
#include "cubemm/core/buffer.hpp"
#include "cubemm/cpu/planner.hpp"
#include "ops/overlap.hpp"

namespace cubemm {

namespace {

/// Contiguous memory that stands in for a product's output until all inputs have been read.
class StandIn {
 public:
  StandIn(const Product& original, std::span<const BatchAxis> original_outer)
      : product(original),
        outer(original_outer.begin(), original_outer.end()),
        out_(original.c),
        out_axes_(original_outer) {
    int64_t bytes = out_.groups * out_.rows * out_.cols * out_.unit_bytes();
    for (BatchAxis& axis : outer) {
      axis.c_stride = bytes;
      bytes *= axis.count;
    }
    product.c = view(memory_.reserve(bytes), out_.type, out_.groups, out_.rows, out_.cols);
    if (product.epilogue.beta != 0) copy(/*back=*/false);
  }

  void copy_back() const { copy(/*back=*/true); }

  Product product;
  std::vector<BatchAxis> outer;

 private:
  void copy(bool back) const {
    const cpu::RowKernels& kernels = *cpu::instruction_set().rows;
    int64_t index = 0;
    for_each_matrix(out_, out_axes_, [&](const View& matrix) {
      const View own = product.c.group(index++);
      back ? kernels.copy(own, matrix) : kernels.copy(matrix, own);
    });
  }

  View out_;
  std::span<const BatchAxis> out_axes_;
  Buffer memory_;
};

void launch_batch(const Product& batch, std::span<const BatchAxis> outer, bool any_order) {
  if (any_order) return cpu::launch_in_any_order(batch, outer);
  cpu::launch(batch, outer, cpu::plan_batched(batch, count_of(outer), cpu::Machine::current()));
}

}  // namespace

void launch_groups(std::span<const Product> groups, std::optional<DType> activations, int threads) {
  const cpu::Machine machine{threads, cpu::Machine::current().l2_bytes};
  cpu::launch(groups, activations, cpu::plan(groups, activations, machine));
}

void run_groups(std::span<const Product> groups, std::optional<DType> activations,
                bool check_outputs) {
  if (!outputs_overlap(groups, check_outputs)) return launch_groups(groups, activations);
  std::vector<StandIn> stand_ins;
  std::vector<Product> apart;
  for (const Product& group : groups) {
    apart.push_back(stand_ins.emplace_back(group, std::span<const BatchAxis>{}).product);
  }
  launch_groups(apart, activations);
  for (const StandIn& stand_in : stand_ins) stand_in.copy_back();
}

void run_batch(const Product& batch, std::span<const BatchAxis> outer, bool any_order) {
  if (batch.c.empty() || count_of(outer) == 0) return;
  if (!output_overlaps(batch, outer)) return launch_batch(batch, outer, any_order);
  const StandIn stand_in(batch, outer);
  launch_batch(stand_in.product, stand_in.outer, any_order);
  stand_in.copy_back();
}

}  // namespace cubemm
