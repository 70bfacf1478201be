#pragma once

#include <list>
#include <vector>

#include "cpu/engine/launch.hpp"
#include "ops/stand_in.hpp"

namespace cubemm {

/// The checked products of one call, with their plan and whatever they point to.
struct GroupedCall {
  explicit GroupedCall(const Context& context) : machine(context) {}

  /// Gives each product a stand-in if any output overlaps an input or, with `among_outputs`,
  /// another output.
  void keep_outputs_apart(bool among_outputs);
  void make_plan(std::optional<DType> activations) {
    plan = cpu::plan_groups(products, activations, machine);
  }
  void run() const;

  cpu::Machine machine;
  std::vector<Product> products;
  std::vector<int32_t> gathered_rows;
  std::vector<int32_t> scattered_rows;
  std::list<StandIn> stand_ins;
  cpu::GroupedPlan plan;
};

}  // namespace cubemm
