from upcvx.base.convexity import *
from upcvx.base.errors import *
from upcvx.base.means import power_mean
from upcvx.paradigms import *
from upcvx.modelling.problem import WeightProblem
