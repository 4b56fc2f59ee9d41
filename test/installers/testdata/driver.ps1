# Runs the Windows installer on request, in one process, since PowerShell is slow to start. The machine has no
# services. Set-Acl, which every write calls, ends the process at the call that KillAt names.
$ErrorActionPreference = 'Stop'

function Get-CimInstance {}
function Get-Acl { [pscustomobject]@{} | Add-Member -PassThru ScriptMethod SetSecurityDescriptorSddlForm {} }
function Set-Acl { if (--$driverRequest.KillAt -eq 0) { [Diagnostics.Process]::GetCurrentProcess().Kill() } }

while ($driverLine = [Console]::In.ReadLine()) {
    $driverRequest = ConvertFrom-Json $driverLine
    $env:LATCHKEY_ROOT = $driverRequest.Root
    try { & $driverRequest.Script -Live $driverRequest.Bundle | ForEach-Object { [Console]::Out.WriteLine("stray output: $_") } }
    catch { [Console]::Out.WriteLine("uncaught: $_") }
    [Console]::Out.WriteLine('=')
}
