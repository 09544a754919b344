"""EvoAgentX's workflow classes, as ordinary graphs. Import every name from here; docs/evoagentx.md has the rest."""

from agentnb.dialects.evoagentx.actions import (
    ActionGraph,
    AnswerGenerate,
    Custom,
    Operator,
    OperatorOutput,
    QAActionGraph,
    QAScEnsemble,
    ScEnsemble,
)
from agentnb.dialects.evoagentx.agents import AgentManager, CustomizeAgent
from agentnb.dialects.evoagentx.graphs import SequentialWorkFlowGraph, WorkFlowGraph, from_data
from agentnb.dialects.evoagentx.llms import OpenAILLM, OpenAILLMConfig
from agentnb.dialects.evoagentx.modules import Parameter
from agentnb.dialects.evoagentx.parsing import (
    ActionOutput,
    LLMOutputParser,
    extract_code_blocks,
    register_parse_function,
)
from agentnb.dialects.evoagentx.prompts import ChatTemplate, StringTemplate
from agentnb.dialects.evoagentx.tasks import WorkFlowEdge, WorkFlowNode, WorkFlowNodeState
from agentnb.dialects.evoagentx.tools import Tool, Toolkit
from agentnb.dialects.evoagentx.workflow import WorkFlow, WorkflowResult

__all__ = [
    "ActionGraph",
    "ActionOutput",
    "AgentManager",
    "AnswerGenerate",
    "ChatTemplate",
    "Custom",
    "CustomizeAgent",
    "LLMOutputParser",
    "OpenAILLM",
    "OpenAILLMConfig",
    "Operator",
    "OperatorOutput",
    "Parameter",
    "QAActionGraph",
    "QAScEnsemble",
    "ScEnsemble",
    "SequentialWorkFlowGraph",
    "StringTemplate",
    "Tool",
    "Toolkit",
    "WorkFlow",
    "WorkFlowEdge",
    "WorkFlowGraph",
    "WorkFlowNode",
    "WorkFlowNodeState",
    "WorkflowResult",
    "extract_code_blocks",
    "from_data",
    "register_parse_function",
]
