from .builder import CandidateBuilder as CandidateBuilder
from .definition import CURRENT as CURRENT
from .definition import CandidateDefinition as CandidateDefinition
from .definition import unknown_parts as unknown_parts
