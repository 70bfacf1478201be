"""The suites of `cubemm bench`: what each runs, and how it is shown."""
