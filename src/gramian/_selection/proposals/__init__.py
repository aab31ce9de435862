"""The steps of model selection, in the order in which they are tried."""

from gramian._selection.proposals.added_features import AddedFeatures
from gramian._selection.proposals.category_embedding import LearnedCategoryEmbedding
from gramian._selection.proposals.dropped_features import DroppedFeatures
from gramian._selection.proposals.group_neighbors import GroupNeighbors
from gramian._selection.proposals.heteroscedastic_noise import VaryingNoise
from gramian._selection.proposals.input_warps import InputWarps
from gramian._selection.proposals.kernel_structure import KernelStructure
from gramian._selection.proposals.linear_trend import LinearTrend
from gramian._selection.proposals.noise_floor import NoiseFloor, RemovedNoiseFloor
from gramian._selection.proposals.output_transform import LogOutput
from gramian._selection.proposals.shared_length_scale import SharedLengthScale
from gramian._selection.proposals.skewed_inputs import SkewedInputs
from gramian._selection.proposals.smoothness import Smoothness

_STEPS_OF_BOTH_STAGES = DroppedFeatures(), AddedFeatures(), RemovedNoiseFloor(), Smoothness()

# These change the metric, and with it the neighborhoods that an objective is built from.
INITIAL_PROPOSALS = (
    LearnedCategoryEmbedding(),
    SkewedInputs(),
    GroupNeighbors(),
    NoiseFloor(),
    SharedLengthScale(),
    *_STEPS_OF_BOTH_STAGES,
)
PROPOSALS = (
    *_STEPS_OF_BOTH_STAGES,
    LinearTrend(),
    LogOutput(),
    InputWarps(),
    KernelStructure(),
    VaryingNoise(),
)
# For the final objective, whose further rows may show weaker inputs.
FINAL_PROPOSALS = (AddedFeatures(),)
FEW_ROWS_PROPOSALS = (DroppedFeatures(for_few_rows=True),)
