// Builds the tree: a sort, then a launch for each level, in which a warp makes a node.
#include "cuda/boxes/bvh.cuh"
#include "cuda/common/radix_sort.cuh"

namespace detection_ops::cuda {
namespace {

// The best boxes, the leaders, have a subtree of their own, which is searched first. In a crowd,
// one of them drops most other boxes.
template <typename T>
struct TreeKey {
  Overlap<T> overlap;
  BoxList<T> ranked;
  int leaders;

  __device__ uint64_t operator()(int rank) const {
    const Candidate<T> candidate = ranked[rank];
    return group_hash(candidate.group, kGroupHashBits) << kKeyBitsInGroup |
           uint64_t{rank >= leaders} << kSpatialKeyBits | spatial_key(overlap, candidate.box);
  }
};

template <typename T>
__device__ __forceinline__ Node<T> no_node() {
  return {no_bounds<T>(), INT32_MAX, UINT16_MAX, 0};
}

// With the whole warp.
template <typename T>
__device__ __forceinline__ void write_parent(const Node<T>& child, Node<T>& parent) {
  const Node<T> all = over_warp(child, [](const Node<T>& a, const Node<T>& b) {
    return Node<T>{joined(a.bounds, b.bounds), lesser(a.best_rank, b.best_rank),
                   lesser(a.least_hash, b.least_hash), greater(a.most_hash, b.most_hash)};
  });
  if (lane_index() == 0) parent = all;
}

// Square blocks make 32 siblings each, so a node that exists has all its children, if only empty.
template <typename T>
__global__ void __launch_bounds__(kSquareBlock)
    leaves_kernel(Overlap<T> overlap, BoxList<T> ranked, KeyedItems sorted, int count,
                  BoxTree<T> tree) {
  const int place = blockIdx.x * kSquareBlock + threadIdx.x;
  Candidate<T> candidate = Candidate<T>::absent();
  Node<T> node = no_node<T>();
  if (place < count) {
    const int rank = sorted.items[place];
    const auto hash = static_cast<uint16_t>(sorted.keys[place] >> kKeyBitsInGroup);
    candidate = ranked[rank];
    node = Node<T>{bounds_of(overlap, candidate.box), rank, hash, hash};
  }
  tree.boxes.put(place, candidate);
  tree.ranks[place] = node.best_rank;
  write_parent(node, tree.nodes[tree.first_leaf + place / kWarpSize]);
}

template <typename T>
__global__ void __launch_bounds__(kSquareBlock)
    parents_kernel(const Node<T>* children, int count, Node<T>* parents) {
  const int child = blockIdx.x * kSquareBlock + threadIdx.x;
  write_parent(child < count ? children[child] : no_node<T>(), parents[child / kWarpSize]);
}

}  // namespace

template <typename T>
BoxTree<T> build_tree(const Overlap<T>& overlap, const RankedBoxes<T>& ranked, int count,
                      Context& context) {
  const int key_bits = kKeyBitsInGroup + (ranked.groups ? kGroupHashBits : 0);
  const TreeKey<T> key_of = {overlap, ranked, count / tuning::kNmsLeaderShare};
  const KeyedItems sorted = sort_by(key_of, count, key_bits, context);

  const int blocks = ceil_div(count, kSquareBlock);
  const int leaves = blocks * kWarpSize;
  int first_leaf = 1;
  for (int nodes = blocks; nodes > 1; nodes = ceil_div(nodes, kWarpSize)) {
    first_leaf = kWarpSize * first_leaf + 1;
  }
  const BoxTree<T> tree = {
      context.allocate<Node<T>>(first_leaf + leaves), first_leaf,
      BoxList<T>::allocate(leaves * kWarpSize, ranked.groups != nullptr, context),
      context.allocate<int>(leaves * kWarpSize)};
  launch(leaves_kernel<T>, context, {blocks, 1, kSquareBlock}, overlap, ranked, sorted, count,
         tree);
  for (int first = first_leaf, nodes = leaves; first > 1;
       first /= kWarpSize, nodes = ceil_div(nodes, kWarpSize)) {
    launch(parents_kernel<T>, context, {ceil_div(nodes, kSquareBlock), 1, kSquareBlock},
           tree.nodes + first, nodes, tree.nodes + first / kWarpSize);
  }
  return tree;
}

template BoxTree<float> build_tree(const Overlap<float>&, const RankedBoxes<float>&, int, Context&);
template BoxTree<double> build_tree(const Overlap<double>&, const RankedBoxes<double>&, int,
                                    Context&);

}  // namespace detection_ops::cuda
