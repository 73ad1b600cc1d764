// Builds the BVH bottom-up: a radix sort by Morton key, then a launch for each level, in which a
// warp reduces one node.
#include "cuda/boxes/bvh.cuh"
#include "cuda/common/radix_sort.cuh"

namespace detection_ops::cuda {
namespace {

// The top-ranked boxes have a subtree of their own, which is traversed first. In a crowd, one of
// them suppresses most other boxes.
template <typename Geometry>
struct BvhKey {
  Geometry overlap;
  BoxList<Geometry> ranked;
  int top_ranked;

  __device__ uint64_t operator()(int rank) const {
    const GroupedBox<Geometry> candidate = ranked.whole(rank);
    return group_hash(candidate.group, kGroupHashBits) << kKeyBitsInGroup |
           uint64_t{rank >= top_ranked} << kMortonKeyBits |
           morton_key(overlap.of_hulls(), Geometry::hull(candidate.box));
  }
};

template <typename T>
__device__ __forceinline__ Node<T> empty_node() {
  return {empty_bounds<T>(), INT32_MAX, UINT16_MAX, 0};
}

// Warp-collective.
template <typename T>
__device__ __forceinline__ void write_parent(const Node<T>& child, Node<T>& parent) {
  const Node<T> all = warp_reduce(child, [](const Node<T>& a, const Node<T>& b) {
    return Node<T>{merge_bounds(a.bounds, b.bounds), min(a.best_rank, b.best_rank),
                   min(a.min_hash, b.min_hash), max(a.max_hash, b.max_hash)};
  });
  if (lane_id() == 0) parent = all;
}

// A full block makes 32 siblings, so a node that exists has all its children, if only empty.
template <typename Geometry>
__global__ void __launch_bounds__(kFullBlock)
    leaves_kernel(Geometry overlap, BoxList<Geometry> ranked, KeyedItems<uint64_t> sorted,
                  int count, Bvh<Geometry> bvh) {
  using T = typename Geometry::Scalar;
  const int place = blockIdx.x * kFullBlock + threadIdx.x;
  auto candidate = GroupedBox<Geometry>::absent();
  Node<T> node = empty_node<T>();
  if (place < count) {
    const int rank = sorted.items[place];
    const auto hash = static_cast<uint16_t>(sorted.keys[place] >> kKeyBitsInGroup);
    candidate = ranked.whole(rank);
    const Bounds<T> bounds =
        bounds_of(overlap.of_hulls(), Geometry::hull(candidate.box), overlap.area(candidate.box));
    node = Node<T>{bounds, rank, hash, hash};
  }
  bvh.boxes.put(place, candidate);
  bvh.ranks[place] = node.best_rank;
  write_parent(node, bvh.nodes[bvh.first_leaf + place / kWarpSize]);
}

template <typename T>
__global__ void __launch_bounds__(kFullBlock)
    parents_kernel(const Node<T>* children, int count, Node<T>* parents) {
  const int child = blockIdx.x * kFullBlock + threadIdx.x;
  write_parent(child < count ? children[child] : empty_node<T>(), parents[child / kWarpSize]);
}

}  // namespace

template <typename Geometry>
Bvh<Geometry> build_bvh(const Geometry& overlap, const BoxList<Geometry>& ranked, int count,
                        Context& context) {
  using T = typename Geometry::Scalar;
  const int key_bits = kKeyBitsInGroup + (ranked.groups ? kGroupHashBits : 0);
  const BvhKey<Geometry> key_of = {overlap, ranked, count / tuning::kTopRankedDivisor};
  const auto sorted = sort_by<uint64_t>(key_of, count, key_bits, context);

  const int blocks = ceil_div(count, kFullBlock);
  const int leaves = blocks * kWarpSize;
  int first_leaf = 1;
  for (int nodes = blocks; nodes > 1; nodes = ceil_div(nodes, kWarpSize)) {
    first_leaf = kWarpSize * first_leaf + 1;
  }
  const Bvh<Geometry> bvh = {
      context.allocate<Node<T>>(first_leaf + leaves), first_leaf,
      BoxList<Geometry>::allocate(leaves * kWarpSize, ranked.groups != nullptr, context),
      context.allocate<int>(leaves * kWarpSize)};
  launch(leaves_kernel<Geometry>, context, {blocks, 1, kFullBlock}, overlap, ranked, sorted, count,
         bvh);
  for (int first = first_leaf, nodes = leaves; first > 1;
       first /= kWarpSize, nodes = ceil_div(nodes, kWarpSize)) {
    launch(parents_kernel<T>, context, {ceil_div(nodes, kFullBlock), 1, kFullBlock},
           bvh.nodes + first, nodes, bvh.nodes + first / kWarpSize);
  }
  return bvh;
}

#define OPS_INSTANTIATE(Geometry) \
  template Bvh<Geometry> build_bvh(const Geometry&, const BoxList<Geometry>&, int, Context&);
OPS_FOR_EACH_GEOMETRY(OPS_INSTANTIATE)

}  // namespace detection_ops::cuda
