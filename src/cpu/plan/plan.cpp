#include "cpu/plan/plan.hpp"

#include <array>
#include <ostream>

namespace cubemm::cpu {

BlockTiling ProductPlan::block_tiling() const {
  return {.l1_m = tile.mc,
          .l1_n = tile.columns,
          .base_m = tile.mc,
          .base_n = tile.columns,
          .base_k = kc,
          .a_window = tile.a_window,
          .b_window = kc,
          .scale_window = INT64_MAX,  // scales travel with their elements
          .full_load = tile.full_load};
}

std::ostream& operator<<(std::ostream& out, const ProductPlan& plan) {
  constexpr std::array kSources{"none",     "packed",   "packed block by block",
                                "in place", "streamed", "in inner products"};
  return out << plan.choice.kernel->name << ", tiles of " << plan.tile.mc << " x "
             << plan.tile.columns << ", A " << (plan.reads_a_in_place ? "in place" : "converted")
             << " in windows of " << plan.tile.a_window << ", B "
             << kSources.at(static_cast<size_t>(plan.b_source))
             << (plan.tile.mc > plan.most_decoding_rows ? " and expanded" : "")
             << " with nc = " << plan.nc << " and kc = " << plan.kc;
}

std::ostream& operator<<(std::ostream& out, const GroupedPlan& plan) {
  out << "workers: " << plan.workers << ", each with " << plan.workspace_bytes << " bytes\n";
  for (const ProductPlan& product : plan.products) out << product << '\n';
  return out;
}

}  // namespace cubemm::cpu
