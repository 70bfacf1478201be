#include "ops/grouped_call.hpp"

#include "ops/checks.hpp"
#include "ops/overlap.hpp"

namespace cubemm {

void GroupedCall::keep_outputs_apart(bool among_outputs) {
  if (!outputs_overlap(products, among_outputs)) return;
  for (Product& product : products) {
    const std::span<const BatchAxis> no_axes;
    product.c =
        stand_ins.emplace_back(product.c, no_axes, product.epilogue.beta != 0, machine).view();
  }
}

void GroupedCall::run() const {
  for (const StandIn& stand_in : stand_ins) stand_in.copy_in();
  // This depends on values, which may have changed since the plan was made.
  for (const Product& product : products) check_fits_int32(product);
  cpu::launch(products, plan, machine);
  for (const StandIn& stand_in : stand_ins) stand_in.copy_back();
}

}  // namespace cubemm
