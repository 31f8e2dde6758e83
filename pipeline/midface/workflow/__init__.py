"""Plan a job against a store's index, and execute the plan. Start at `plan.plan_run`."""
