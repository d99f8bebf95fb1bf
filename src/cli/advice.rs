//! Words why a run stopped, and what to try.

use chunkrelay_actors::PoolError;

use crate::batch::{Counts, Error};

pub(super) fn cause_of(error: &Error) -> String {
    match error {
        Error::Pool { cause: PoolError::ShutDown, .. } => "stopped by a signal".to_owned(),
        _ => error.to_string(),
    }
}

pub(super) fn advice(error: &Error, counts: Counts, can_resume: bool) -> Vec<String> {
    let mut lines = Vec::new();
    if let Error::Pool { cause, at } = error {
        match cause {
            PoolError::Outage { .. } => lines.push("--wait sets how long to wait".into()),
            PoolError::NothingSucceeds { .. } => lines.push(
                "if the records really are at fault, --max-rejects N rejects up to N of them"
                    .into(),
            ),
            PoolError::Misconfigured { servers } if servers.contains("HTTP 404") => {
                lines.push("check the URL's path, and name the servers' API with --api".into());
            }
            _ => {}
        }
        // Servers that worked until now may have been brought down by one record.
        if matches!(cause, PoolError::Outage { .. } | PoolError::Misconfigured { .. })
            && counts.done > 0
            && let Some(at) = at
        {
            lines.push(format!(
                "the first unfinished record is line {} of {}; if it or one soon after is the cause, \
                 remove it, or have its error taken as a reject with --classify STATUS=bad-data",
                at.line(), at.input
            ));
        }
    }
    if can_resume && counts.settled() > 0 {
        let how =
            if matches!(error, Error::TooManyRejects { .. }) { " with a higher limit" } else { "" };
        lines.push(format!("the work so far is kept, and the same command{how} carries on"));
    }
    lines
}
