// A detector's post-processing, in two launches whose shapes do not depend on the scores.
//
// The first filters the scores into a candidate list. In the second, a block leads each image: it
// radix-selects the best thousand or so, sorts them and suppresses, until it has enough detections.
// It forks the image's other blocks for what is more than one block's work: the overlap tests, and
// scanning the scores again if the list had no room for all.
#include "cuda/boxes/nms_bitmask.cuh"
#include "cuda/boxes/nms_block.cuh"
#include "cuda/boxes/radix_select.cuh"
#include "cuda/boxes/score_scan.cuh"
#include "cuda/boxes/variants.h"
#include "cuda/common/fork_join.cuh"
#include "cuda/common/launch.cuh"

namespace detection_ops::cuda {
namespace {

constexpr int kFilterWarps = 8;

template <typename Key>
struct Job {
  enum class Kind : uint8_t { kRefill, kFindOverlaps };

  Kind kind;
  int batch_size;
  int kept;
  KeyRange<Key> range;  // to refill the list with
};

// It starts at zero.
template <typename Key>
struct ImageState {
  int passing;
  int refilled;
  JobQueue<Job<Key>> queue;
};

template <typename Key>
struct Lists {
  ScanPlan plan;
  int capacity;
  ImageState<Key>* states;
  SortKey<Key>* keys;
  Key* chunk_bests;  // null if no list can overflow

  __device__ __forceinline__ SortKey<Key>* keys_of(int64_t image) const {
    return keys + image * capacity;
  }

  __device__ __forceinline__ Key* chunk_bests_of(int64_t image) const {
    return chunk_bests + image * plan.chunks;
  }
};

template <typename Key>
__global__ void __launch_bounds__(kFilterWarps* kWarpSize)
    filter_kernel(const __grid_constant__ MulticlassNms problem,
                  const __grid_constant__ Lists<Key> lists, FastDivmod by_blocks) {
  const auto [image, block] = by_blocks.divmod(blockIdx.x);
  const int chunk = block * kFilterWarps + warp_id();
  if (chunk >= lists.plan.chunks) return;
  const CandidateList<Key> list = {lists.keys_of(image), &lists.states[image].passing,
                                   lists.capacity};
  const Key best = ScoreScan<Key, EveryKey>(problem, lists.plan, image, {}, list).run(chunk);
  if (lane_id() == 0 && lists.chunk_bests) lists.chunk_bests_of(image)[chunk] = best;
}

// Chunks go in bit-reversed order, so that a sample is fair even of sorted scores.
template <typename Key>
__device__ __noinline__ void refill(const MulticlassNms& problem, const Lists<Key>& lists,
                                    int image, KeyRange<Key> range, int warp, int warps) {
  const CandidateList<Key> list = {lists.keys_of(image), &lists.states[image].refilled,
                                   lists.capacity};
  const int bits = max(ceil_log2(lists.plan.chunks), 1);
  for (int i = warp; i < 1 << bits; i += warps) {
    const auto chunk = static_cast<int>(__brev(i) >> (32 - bits));
    if (chunk >= lists.plan.chunks || lists.chunk_bests_of(image)[chunk] > range.end.score)
      continue;
    ScoreScan<Key, KeyRange<Key>>(problem, lists.plan, image, range, list).run(chunk);
  }
}

template <typename Key, typename Nms>
union SharedStorage {
  struct {
    RadixSelectStorage select;
    SortKey<Key> batch[kFullBlock];
  } ranking;
  typename Nms::Storage nms;
};

// Hands out an image's candidates, best first. Everything is block-collective.
template <typename Key>
class Ranking {
 public:
  __device__ __forceinline__ Ranking(const Lists<Key>& lists, int image, int passing)
      : lists_(lists),
        image_(image),
        overflow_(passing > lists.capacity ? passing : 0),
        listed_(passing - overflow_),
        select_{listed_} {}

  __device__ __forceinline__ bool needs_refill() const { return select_.left == 0; }

  // The range of keys to list next. It may hold more than the list has room for, and then the next
  // is narrower.
  __device__ __forceinline__ KeyRange<Key> plan_refill(int wanted, RadixSelectStorage& storage) {
    constexpr int kFewest = 2 * kFullBlock;
    const bool first = !(SortKey<Key>{} < begin_) && end_.is_last();
    if (overflow_ == 0) {
      begin_ = end_;
      end_ = SortKey<Key>::last();
    } else {
      const int64_t aim = min(int64_t{2} * wanted, lists_.capacity - lists_.capacity / 8);
      const auto rank = static_cast<int>(max(aim * lists_.capacity / overflow_, kFewest));
      const KeyList<Key> sample = {lists_.keys_of(image_), lists_.capacity};
      end_ = RadixSelect<Key>{}.find_pivot(sample, rank - rank / 4, rank, storage);
    }
    // Where far more pass than were sampled, the chunks' best scores are the closer guide.
    if (first && lists_.plan.chunks > kFewest) {
      const ChunkBests bests = {lists_.chunk_bests_of(image_), lists_.plan.chunks};
      const Key score = RadixSelect<Key>{}.find_pivot(bests, kFewest / 2, kFewest, storage).score;
      if (score < end_.score) end_ = {score + 1, 0};
    }
    if (threadIdx.x == 0) lists_.states[image_].refilled = 0;
    return {begin_, end_};
  }

  __device__ __forceinline__ void note_refill() {
    const int count = lists_.states[image_].refilled;
    overflow_ = count > lists_.capacity ? count : 0;
    listed_ = count - overflow_;
    select_ = {listed_};
    __syncthreads();  // before the count is cleared again
  }

  // Thread i gets the index of the i-th of the next `size` candidates.
  __device__ __forceinline__ uint32_t next_batch(int wanted, int& size, SortKey<Key>* shared,
                                                 RadixSelectStorage& storage) {
    const int fewest = wanted <= kFullBlock ? wanted : kFullBlock - kFullBlock / 8;
    const KeyList<Key> list = {lists_.keys_of(image_), listed_};
    const int taken = select_.take(list, fewest, kFullBlock, shared, storage);
    size = min(taken, wanted);
    return block_bitonic_sort(shared, taken).index;
  }

 private:
  // As a source for RadixSelect.
  struct ChunkBests {
    const Key* scores;
    int size;

    template <typename Visit>
    __device__ __forceinline__ void for_each(const Visit& visit) const {
      block_for_each_load<Key>(
          {0, size}, [&](int i) { return scores[i]; },
          [&](int i, Key score) { visit(SortKey<Key>{score, static_cast<uint32_t>(i)}); });
    }
  };

  const Lists<Key>& lists_;
  int image_;
  int overflow_;  // how many keys the range holds, if the list is only a sample of them
  int listed_;
  RadixSelect<Key> select_;
  SortKey<Key> begin_ = {};
  SortKey<Key> end_ = SortKey<Key>::last();
};

// `Nms` is BitmaskNms<Geometry> or BlockNms<Geometry>.
template <typename Geometry, typename Key, typename Nms>
__global__ void __launch_bounds__(kFullBlock)
    suppress_kernel(const __grid_constant__ MulticlassNms problem,
                    const __grid_constant__ Lists<Key> lists,
                    const __grid_constant__ Nms all_images, FastDivmod by_blocks) {
  using Kind = typename Job<Key>::Kind;
  constexpr bool kByBitmask = std::is_same_v<Nms, BitmaskNms<Geometry>>;
  __shared__ SharedStorage<Key, Nms> shared;
  const FastDivmod::Result place_in_grid = by_blocks.divmod(blockIdx.x);
  const int image = place_in_grid.quotient;
  const int passing = lists.states[image].passing;
  const int blocks =
      passing > (kByBitmask ? tuning::kForkMinCandidates : lists.capacity) ? by_blocks.value() : 1;
  if (place_in_grid.remainder >= blocks) return;

  const Geometry overlap = Geometry::from(problem.rule);
  const Nms nms = all_images.of(image);
  const auto scan_scores = [&](const Job<Key>& job, int task, int tasks) {
    refill(problem, lists, image, job.range, warp_id() * tasks + task, tasks * kWarpSize);
  };
  const auto find_overlaps = [&](const Job<Key>& job, int task, int tasks) {
    if constexpr (kByBitmask) {
      nms.find_overlaps(overlap, job.batch_size, job.kept, task, tasks, shared.nms);
    }
  };
  ForkJoin<Job<Key>> team(lists.states[image].queue, blocks);
  if (!team.leads()) {
    return team.serve([&](const Job<Key>& job, int task, int tasks) {
      job.kind == Kind::kRefill ? scan_scores(job, task, tasks) : find_overlaps(job, task, tasks);
    });
  }

  Ranking<Key> ranking(lists, image, passing);
  auto& [select, batch] = shared.ranking;
  int kept = 0;
  for (int left = min(passing, problem.max_candidates);
       left > 0 && kept < problem.max_detections;) {
    while (ranking.needs_refill()) {
      team.run({Kind::kRefill, 0, 0, ranking.plan_refill(left, select)}, true, scan_scores);
      ranking.note_refill();
    }
    int size = 0;
    const uint32_t index = ranking.next_batch(left, size, batch, select);
    left -= size;

    auto candidate = GroupedBox<Geometry>::absent();
    if (threadIdx.x < size) {
      candidate = {problem.box(overlap, image, index),
                   static_cast<uint64_t>(problem.group_of(index))};
    }
    if constexpr (kByBitmask) {
      nms.start_batch(overlap, candidate, kept, shared.nms);
      team.run({Kind::kFindOverlaps, size, kept}, nms.tiles_for(size, kept) > tuning::kForkMinTiles,
               find_overlaps);
      const int place = nms.resolve(size, problem.max_detections, kept);
      if (place < problem.max_detections) problem.write<Geometry>(image, place, index);
    } else {
      nms.process_batch(overlap, candidate, index, threadIdx.x < size, kept, shared.nms);
    }
  }
  team.dismiss();

  if constexpr (!kByBitmask) {
    __syncthreads();
    for (int place = threadIdx.x; place < kept; place += kFullBlock) {
      problem.write<Geometry>(image, place, nms.index_at(place));
    }
  }
  if (threadIdx.x == 0) problem.found.counts[image] = kept;
  for (int place = kept + threadIdx.x; place < problem.max_detections; place += kFullBlock) {
    problem.pad<Geometry>(image, place);
  }
}

template <typename Geometry, typename Key, typename Nms>
void detect_with(const MulticlassNms& problem, int blocks, Context& context) {
  const int64_t images = problem.images;
  const ScanPlan plan(problem);
  Lists<Key> lists = {plan, min(plan.positions, tuning::kCandidateCapacity)};
  Nms nms;
  Workspace workspace;
  workspace.add(lists.states, images);
  workspace.add(lists.keys, images * lists.capacity);
  workspace.add(lists.chunk_bests, plan.positions > lists.capacity ? images * plan.chunks : 0);
  nms.reserve(workspace, images, min(plan.positions, kFullBlock),
              min(problem.max_detections, plan.positions), !problem.class_agnostic);
  workspace.allocate(context);
  memset_zero(lists.states, images, context);

  const int filters = ceil_div(plan.chunks, kFilterWarps);
  launch(filter_kernel<Key>, context, {images * filters, 1, kFilterWarps * kWarpSize}, problem,
         lists, FastDivmod(filters));
  launch(suppress_kernel<Geometry, Key, Nms>, context, {images * blocks, 1, kFullBlock}, problem,
         lists, nms, FastDivmod(blocks));
}

template <typename Geometry, typename Key>
void detect(const MulticlassNms& problem, Context& context) {
  const int blocks = max(tuning::kForkBlocks / problem.images, 1);  // for each image
  if constexpr (!Geometry::kRotated) {  // BlockNms moves boxes through shared memory
    const bool worth = blocks >= tuning::kBitmaskMinBlocks ||
                       (blocks > 1 && problem.max_detections >= tuning::kBitmaskMinDetections);
    if (!variants::bitmask.choose(worth)) {
      return detect_with<Geometry, Key, BlockNms<Geometry>>(problem, blocks, context);
    }
  }
  detect_with<Geometry, Key, BitmaskNms<Geometry>>(problem, blocks, context);
}

}  // namespace

void solve(const MulticlassNms& problem, Context& context) {
  visit_score_key(problem.scores.dtype, [&](auto key) {
    visit_geometry(problem.format, problem.in_float64(), [&](auto geometry) {
      detect<decltype(geometry), decltype(key)>(problem, context);
    });
  });
}

}  // namespace detection_ops::cuda
